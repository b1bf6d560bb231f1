# Publishes the book as it is committed. No chapter is run, so this needs no GPU.
name: Pages

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Set up
        run: make setup
        env:
          PIP_NO_CACHE_DIR: "1"  # torch's wheels would fill the runner's disk twice
      - name: Check that each chapter is its recorded run
        run: .venv/bin/python -m tools.record
      - id: pages
        uses: actions/configure-pages@v5
      - name: Build
        run: make html
        env:
          BOOK_URL: ${{ steps.pages.outputs.base_url }}
          BOOK_REPOSITORY: ${{ github.repository }}
      - uses: actions/upload-artifact@v4
        with:
          name: colab
          path: _build/colab
      - uses: actions/upload-pages-artifact@v4
        with:
          path: _build/html

  deploy:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4

  # Colab opens a notebook only from a repository. This branch holds nothing but those notebooks.
  colab:
    needs: deploy
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: colab
      - name: Overwrite the branch
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          git init --quiet
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add -- *.ipynb
          git commit --quiet --message "Publish the notebooks of $GITHUB_SHA for Colab"
          git push --force "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" HEAD:refs/heads/colab-notebooks

format: jb-book
root: book/index
parts:
  - caption: Start
    chapters:
      - file: book/symptoms
      - file: book/method
      - file: book/glossary
      - file: book/downloads
  - caption: Investigations
    numbered: 1
    chapters:
      - file: chapters/01_deform_conv2d
        title: DeformConv2d
      - file: chapters/02_dcnv4
        title: DCNv4
      - file: chapters/03_sparse_grid
        title: torch-ash
      - file: chapters/04_grid_sample
        title: grid_sample
      - file: chapters/05_your_own_bug
      - file: chapters/06_two_seeded_runs
  - caption: The inbounds package
    chapters:
      - file: book/use
      - file: book/repeat
      - file: book/repeatable
      - file: book/family
      - file: book/grid
      - file: chapters/07_depth_to_mesh
      - file: book/operators
      - file: book/differences
      - file: book/diagnose
      - file: book/real-jobs
      - file: book/tools
      - file: book/scatter
      - file: book/speed
      - file: book/training
  - caption: The project
    chapters:
      - file: book/building
      - file: book/architecture
      - file: book/writing
      - file: book/code

"""The pages of the book to which a finding sends its reader."""

METHOD = "The method (book/method.md)"
DEFORM_CONV2D = "chapter 1, DeformConv2d (chapters/01_deform_conv2d.ipynb)"
DCNV4 = "chapter 2, DCNv4 (chapters/02_dcnv4.ipynb)"
SPARSE_GRID = "chapter 3, torch-ash (chapters/03_sparse_grid.ipynb)"
GRID_SAMPLE = "chapter 4, grid_sample (chapters/04_grid_sample.ipynb)"
TWO_RUNS = "chapter 6, Why two seeded runs differ (chapters/06_two_seeded_runs.ipynb)"
YOUR_OWN_BUG = "chapter 5, Your own bug (chapters/05_your_own_bug.ipynb)"

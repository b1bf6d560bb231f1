format: jb-book
root: book/index
parts:
  - caption: Start
    chapters:
      - file: book/symptoms
      - file: book/method
      - file: book/glossary
      - file: book/downloads
  - caption: A tensor in the wrong place
    chapters:
      - file: chapters/01_deform_conv2d
        title: "DeformConv2d: left on the CPU"
      - file: chapters/10_misaligned_view
  - caption: Out of bounds
    chapters:
      - file: chapters/02_dcnv4
        title: "DCNv4: a short row"
      - file: chapters/03_sparse_grid
        title: "torch-ash: a rounded index"
  - caption: An offset that overflows
    chapters:
      - file: chapters/08_large_batch
      - file: chapters/12_half_image
  - caption: Unwritten or reused memory
    chapters:
      - file: chapters/11_unwritten_buffer
      - file: chapters/09_stream_race
  - caption: Runs that do not repeat
    chapters:
      - file: chapters/06_two_seeded_runs
      - file: chapters/04_grid_sample
        title: "grid_sample: a changing sum"
  - caption: Any other bug
    chapters:
      - file: chapters/05_your_own_bug
  - caption: The inbounds package
    chapters:
      - file: book/use
      - file: book/remedies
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

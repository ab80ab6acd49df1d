name: napari-shape-prior
display_name: Shape prior
visibility: public
categories: [Segmentation, Image Processing, Measurement]
contributions:
  commands:
  - id: napari-shape-prior.project
    python_name: napari_shape_prior.widgets.project.panel:ProjectPanel
    title: Segment a folder
  - id: napari-shape-prior.trainer
    python_name: napari_shape_prior.widgets.trainer:TrainerPanel
    title: Manifold trainer
  - id: napari-shape-prior.snake
    python_name: napari_shape_prior.widgets.snake:SnakePanel
    title: Snake
  - id: napari-shape-prior.level_set
    python_name: napari_shape_prior.widgets.level_set:LevelSetPanel
    title: Level set
  - id: napari-shape-prior.asm
    python_name: napari_shape_prior.widgets.asm:AsmPanel
    title: Active shape model
  - id: napari-shape-prior.atlas
    python_name: napari_shape_prior.widgets.atlas:AtlasPanel
    title: Multi-atlas fusion
  - id: napari-shape-prior.sample_cells
    python_name: napari_shape_prior.samples.menu:cells
    title: Touching and fading cells
  - id: napari-shape-prior.sample_crosses
    python_name: napari_shape_prior.samples.menu:crosses
    title: 150 crosses
  - id: napari-shape-prior.sample_fishes
    python_name: napari_shape_prior.samples.menu:fishes
    title: Fish shapes
  - id: napari-shape-prior.sample_hidden_fish
    python_name: napari_shape_prior.samples.menu:hidden_fish
    title: Partly hidden fish
  - id: napari-shape-prior.sample_specimens
    python_name: napari_shape_prior.samples.menu:specimens
    title: Fish with landmarks
  - id: napari-shape-prior.sample_organs
    python_name: napari_shape_prior.samples.menu:organs
    title: Scans of three organs
  - id: napari-shape-prior.sample_lobed
    python_name: napari_shape_prior.samples.menu:lobed
    title: Lobed object in 3D
  - id: napari-shape-prior.sample_filament
    python_name: napari_shape_prior.samples.menu:filament
    title: Filament
  - id: napari-shape-prior.read
    python_name: napari_shape_prior.api.readers:reader_for
    title: Open with geometry
  - id: napari-shape-prior.write_pixels
    python_name: napari_shape_prior.api.writers:write_pixels
    title: Save with geometry
  - id: napari-shape-prior.write_labels
    python_name: napari_shape_prior.api.writers:write_pixels
    title: Save labels with geometry, or as outlines
  - id: napari-shape-prior.write_shapes
    python_name: napari_shape_prior.api.writers:write_shapes
    title: Save as outlines
  - id: napari-shape-prior.write_landmarks
    python_name: napari_shape_prior.api.writers:write_landmarks
    title: Save as TPS
  - id: napari-shape-prior.write_model
    python_name: napari_shape_prior.api.writers:write_model
    title: Save a model
  - id: napari-shape-prior.open_calibrated
    python_name: napari_shape_prior.widgets.opening:open_calibrated
    title: Open with calibration...
  widgets:
  - command: napari-shape-prior.project
    display_name: Segment a folder
  - command: napari-shape-prior.trainer
    display_name: Manifold trainer
  - command: napari-shape-prior.snake
    display_name: Snake
  - command: napari-shape-prior.level_set
    display_name: Level set
  - command: napari-shape-prior.asm
    display_name: Active shape model
  - command: napari-shape-prior.atlas
    display_name: Multi-atlas fusion
  sample_data:
  - command: napari-shape-prior.sample_cells
    key: cells
    display_name: Touching and fading cells
  - command: napari-shape-prior.sample_crosses
    key: crosses
    display_name: 150 crosses
  - command: napari-shape-prior.sample_fishes
    key: fishes
    display_name: Fish shapes
  - command: napari-shape-prior.sample_hidden_fish
    key: hidden_fish
    display_name: Partly hidden fish
  - command: napari-shape-prior.sample_specimens
    key: specimens
    display_name: Fish with landmarks
  - command: napari-shape-prior.sample_organs
    key: organs
    display_name: Scans of three organs
  - command: napari-shape-prior.sample_lobed
    key: lobed
    display_name: Lobed object in 3D
  - command: napari-shape-prior.sample_filament
    key: filament
    display_name: Filament
  readers:
  - command: napari-shape-prior.read
    accepts_directories: true
    filename_patterns: ['*.nii', '*.nii.gz', '*.nrrd', '*.nhdr', '*.mha', '*.mhd', '*.ome.tif', '*.ome.tiff',
      '*.zarr', '*.roi', '*.zip', '*.geojson', '*.pts', '*.tps', '*.shapeprior']
  writers:
  - command: napari-shape-prior.write_pixels
    display_name: with geometry
    layer_types: [image]
    filename_extensions: [.nii.gz, .nii, .nrrd, .mha, .ome.tif, .ome.zarr]
  - command: napari-shape-prior.write_labels
    display_name: with geometry, or as outlines
    layer_types: [labels]
    filename_extensions: [.nii.gz, .nii, .nrrd, .mha, .ome.tif, .ome.zarr, .seg.nrrd, .zip, .geojson]
  - command: napari-shape-prior.write_shapes
    display_name: for ImageJ or QuPath
    layer_types: [shapes]
    filename_extensions: [.zip, .geojson]
  - command: napari-shape-prior.write_landmarks
    display_name: landmarks
    layer_types: [points]
    filename_extensions: [.tps]
  - command: napari-shape-prior.write_model
    display_name: model
    layer_types: [points]
    filename_extensions: [.shapeprior]
  menus:
    napari/layers/segment:
    - command: napari-shape-prior.project
    - command: napari-shape-prior.trainer
    - command: napari-shape-prior.snake
    - command: napari-shape-prior.level_set
    - command: napari-shape-prior.asm
    - command: napari-shape-prior.atlas
    napari/file/io_utilities:
    - command: napari-shape-prior.open_calibrated

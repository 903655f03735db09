# From the repository's root: conda env create -f environment.yml
name: rrlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget
  - click>=8.2
  - ipywidgets
  - jupyterlab>=4
  - llvmlite
  - lz4
  - matplotlib-base
  - ml_dtypes
  - numba>=0.61
  - numpy>=2
  - platformdirs
  - psutil
  - tqdm
  - xarray
  - zstandard
  # for the tests
  - distributed
  - hypothesis
  - nbclient
  - netcdf4
  - pytest
  - pytest-xdist
  - threadpoolctl
  - zarr
  - pip
  - pip:
      - playwright
      - vulkan
      - --editable .

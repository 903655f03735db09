# From the repository's root: conda env create -f environment.yml
name: rrlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.11
  - click>=8.2
  - ipywidgets>=8.1
  - jinja2>=3.1
  - jupyterlab>=4.2
  - lazy-loader>=0.4
  - llvmlite>=0.45
  - lz4>=4.3.2
  - matplotlib-base>=3.8.4
  - ml_dtypes>=0.4
  - msgpack-python>=1.0.5
  - numba>=0.62
  - numpy>=2
  - platformdirs>=3
  - psutil>=5.9.4
  - pyelftools>=0.32
  - tqdm>=4.64
  - traitlets>=5.14
  - xarray>=2024.10
  - zstandard>=0.19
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
      - triton
      - vulkan
      - --editable .

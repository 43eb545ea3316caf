# conda env create -f environment.yml, from the root of the checkout
name: eps-dashboard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - array-api-compat>=1.12
  - bokeh>=3.8,<4
  - cryptography>=43
  - dask-core>=2025.9
  - distributed>=2025.9
  - filelock>=3.16
  - holoviews>=1.22,<2
  - jinja2>=3.1
  - linkify-it-py>=2,<3
  - matplotlib-base>=3.10
  - numpy>=2.2,<3
  - pandas>=2.3
  - panel>=1.9.6,<2
  - platformdirs>=4
  - psutil>=6
  - pydantic>=2.10,<3
  - rich>=13
  - safetensors>=0.5
  - scipy>=1.16
  - threadpoolctl>=3.5
  - pytorch>=2.10
  - tornado>=6.4
  - xarray>=2025.10
  - python-xxhash>=3.5
  - zarr>=3.1.3,<4
  - pip
  - pip:
      - transformers>=5.27,<6
      - --editable .

# cpu.yaml with CuPy, for solve jobs on a GPU.
channels:
  - conda-forge
dependencies:
  - python >=3.11
  - cloudpickle >=3.1
  - filelock >=3.13
  - ftfy >=6.2
  - h5py >=3.11
  - jinja2 >=3.1
  - matplotlib-base >=3.9
  - numba >=0.64,<0.69
  - numpy >=2.4.5
  - pandas >=2.3.3
  - psutil >=5.9
  - pydantic >=2.11
  - python-calamine >=0.3
  - pyyaml >=6.0.3
  - scipy >=1.15
  - simpleeval >=1.0
  - threadpoolctl >=3.5
  - cupy >=14

"""Where the files lie that ship beside the code: in the package once installed, or else in the checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "files" if (_PACKAGE / "files").is_dir() else _PACKAGE.parents[1]

SNAKEFILE = _ROOT / "Snakefile"
ENVIRONMENTS = _ROOT / "envs"
EXAMPLES = (
    _ROOT / "config" / "studies",
    *(
        _ROOT / "examples" / own
        for own in ("searches", "lifecycle", "devs", "function", "compiled", "program", "own_kernel")
    ),
)
PROFILES = _ROOT / "workflow" / "profiles"

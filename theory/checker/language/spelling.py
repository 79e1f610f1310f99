"""How each operation and each name is spelled, in plain text and in LaTeX."""

import re

FORMS = {
    "group": ("({})", r"\left({}\right)"),
    "call": ("{}({})", r"{}\left({}\right)"),
    "citation": ("#{}", r"\#{}"),
    "plus": ("{} + {}", "{} + {}"),
    "minus": ("{} − {}", "{} - {}"),
    "negative": ("−{}", "-{}"),
    "times": ("{}·{}", r"{} \cdot {}"),
    "quotient": ("{}/{}", r"\frac{{{}}}{{{}}}"),
    "product": ("{} {}", r"{} \, {}"),
    "power": ("{}^{}", "{{{}}}^{{{}}}"),
    "transpose": ("{}ᵀ", r"{{{}}}^\top"),
    "trace": ("tr({})", r"\operatorname{{tr}}\left({}\right)"),
    "squared norm": ("‖{}‖²", r"\left\|{}\right\|^2"),
    "ceiling": ("⌈{}⌉", r"\left\lceil {}\right\rceil"),
    "entry": ("{}[{}]", "{{{}}}_{{{}}}"),
    "table": ("[{} for {}]", r"\left[{}\right]_{{{}}}"),
    "sum": ("Σ_{}[{}]", r"\sum_{{{}}}\left[{}\right]"),
    "expectation": ("E_{}[{}]", r"\mathbb{{E}}_{{{}}}\left[{}\right]"),
    "ones": ("𝟙", r"\mathbf{{1}}"),
    "sized": ("{}_{}", "{}_{{{}}}"),
    "sized twice": ("{}_({}×{})", r"{}_{{{} \times {}}}"),
    "=": ("{} = {}", "{} = {}"),
    "≥": ("{} ≥ {}", r"{} \geq {}"),
    "≤": ("{} ≤ {}", r"{} \leq {}"),
    ">": ("{} > {}", "{} > {}"),
    "<": ("{} < {}", "{} < {}"),
}
_GREEK = {"α": "alpha", "β": "beta", "η": "eta", "θ": "theta", "μ": "mu", "ρ": "rho", "σ": "sigma", "φ": "varphi"}
_GREEK |= {"δ": "delta", "ψ": "psi", "ω": "omega", "Φ": "Phi", "Ψ": "Psi", "ℓ": "ell", "∇": "nabla", "∂": "partial"}
_LATEX = str.maketrans(
    {letter: f"\\{name} " for letter, name in _GREEK.items()}
    | {"ĝ": r"\hat{g}", "ḡ": r"\bar{g}", "′": "'", "″": "''", "‴": "'''", "⁺": "^+"}
    | {subscript: f"{{}}_{digit}" for digit, subscript in enumerate("₀₁₂₃₄₅₆₇₈₉")}
)


def latex_name(name: str) -> str:
    if name.isascii() and len(name.partition("_")[0]) > 1:
        return r"\operatorname{" + name.replace("_", r"\_") + "}"
    return re.sub(r"_([a-z]{2,})", r"{}_\\mathrm{\1}", name).translate(_LATEX).strip()

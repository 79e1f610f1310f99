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
    "root": ("√({})", r"\sqrt{{{}}}"),
    "matrix inverse": ("{}⁻¹", "{{{}}}^{{-1}}"),
    "matrix root": ("{}^½", "{{{}}}^{{1/2}}"),
    "for all": ("for all {}: {}", r"\forall {} \colon {}"),
    "=": ("{} = {}", "{} = {}"),
    "≥": ("{} ≥ {}", r"{} \geq {}"),
    "≤": ("{} ≤ {}", r"{} \leq {}"),
    ">": ("{} > {}", "{} > {}"),
    "<": ("{} < {}", "{} < {}"),
}
PROPERTIES = {
    "below": r"{0} \preceq {1}",
    "definite": r"{0} \succ 0",
    "smooth": r"\nabla L \text{{ is }} {2}\text{{-Lipschitz on }} \left[{0}, {1}\right]",
}
"""In LaTeX. In plain text a property is spelled by its meaning."""
_SPELLED = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega ell nabla partial"
)
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩℓ∇∂", _SPELLED.split(), strict=True)) | {"φ": "varphi"}
_LATEX = str.maketrans(
    {letter: f"\\{name} " for letter, name in _GREEK.items()}
    | {"𝐯": r"\mathbf{v}", "ĝ": r"\hat{g}", "ḡ": r"\bar{g}", "′": "'", "″": "''", "‴": "'''", "⁺": "^+", "⁻": "^-"}
    | {subscript: f"{{}}_{digit}" for digit, subscript in enumerate("₀₁₂₃₄₅₆₇₈₉")}
)


def latex_name(name: str) -> str:
    stem, bar, subscript = name.partition("_")
    if stem in _GREEK.values():
        return "\\" + stem + (latex_name(f"x{bar}{subscript}")[1:])
    if name.isascii() and len(stem) > 1:
        return r"\operatorname{" + name.replace("_", r"\_") + "}"
    return re.sub(r"_([A-Za-z0-9]{2,})", r"{}_\\mathrm{\1}", name).translate(_LATEX).strip()

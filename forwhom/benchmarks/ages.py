"""Ages as people write them, such as 26, "mid-30s" or "45-54 years", in bands."""

import re
from bisect import bisect_right

from forwhom.benchmarks.scoring import Grouping

_STARTS = (18, 25, 35, 45, 55, 65)
BANDS = ("under 18", "18-24", "25-34", "35-44", "45-54", "55-64", "65 and over")
OLDEST = 120
_IN_DECADE = {"early": 2, "late": 8}


def age_band(text: str) -> str | None:
    """A range or a decade counts as its middle. None where the text gives no age in years."""
    text = text.lower()
    numbers = [float(number) for number in re.findall(r"\d+(?:\.\d+)?(?:e\+\d+)?", text)]
    if not 1 <= len(numbers) <= 2 or max(numbers) > OLDEST or re.search(r"month|week|day|grade", text):
        return None
    age = sum(numbers) / len(numbers)
    if re.search(r"0['\u2019]?s\b", text):
        age += next((years for word, years in _IN_DECADE.items() if word in text), 5)
    elif len(numbers) == 1 and re.search(r"under|below|less|younger than|<(?!=)", text):
        age -= 1
    return BANDS[bisect_right(_STARTS, age)]


AGE = Grouping("age", is_free_text=False, label=age_band)

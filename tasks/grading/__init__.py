"""How good an answer is, and how alike two are. `grader.py` is the seam, and `match.py` lists the kinds of answer."""

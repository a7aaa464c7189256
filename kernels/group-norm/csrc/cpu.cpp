// The CPU has no kernel here: its arithmetic is in _op.py. A backend needs a source all the same.

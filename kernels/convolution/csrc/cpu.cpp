// The CPU has no kernel here: its arithmetic is torch's. A backend needs a source all the same.

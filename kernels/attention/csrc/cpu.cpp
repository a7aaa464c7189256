// The CPU has no kernel here: the Python package hands all of its calls to torch. A backend needs
// a source all the same.

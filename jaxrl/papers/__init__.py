"""One module for each paper that brings new code, and what a paper claims."""

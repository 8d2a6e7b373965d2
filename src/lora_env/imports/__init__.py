"""Find the imports that are certain to fail, by reading Python source without running any of it.

A false alarm would hold a package back for nothing, so whatever is in doubt is taken to be present.
"""

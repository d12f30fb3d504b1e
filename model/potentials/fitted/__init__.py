"""The potential that is a descriptor and a fitting head."""

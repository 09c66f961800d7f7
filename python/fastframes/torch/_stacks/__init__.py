"""The user's frames at this moment: real ones, Dynamo's, and those behind generated code."""

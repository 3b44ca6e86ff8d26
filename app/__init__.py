"""The Streamlit app. It draws; gaussviz computes."""

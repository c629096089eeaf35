//! What runs inside the virtual nodes.

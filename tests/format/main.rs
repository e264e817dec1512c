//! Graph files, `.npy` files and generated graphs, through the public API.

mod patterns;

//! The comparison with Hadoop's two schedulers. It is part of the library's tests, because it drives
//! private modules. docs/comparison.md gives the method.

mod capacity;
mod causes;
mod compare;
mod fair;
mod hadoop;
mod judge;
mod replay;
mod scenario;

//! `Debug` for the public types whose insides are not for users, so that their own types can derive it.

use std::fmt;

use crate::primitives::{Graph, GraphExec};
use crate::{Batch, Call, Feeder, Host, Output, Outputs, Pipeline, StreamState, View};

macro_rules! opaque {
    ($([$($generics:tt)*])? $name:ident $(<$($arguments:tt),+>)?) => {
        impl<$($($generics)*)?> fmt::Debug for $name $(<$($arguments),+>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

opaque!(Batch<'_, '_>);
opaque!(Call<'_>);
opaque!(Feeder<'_>);
opaque!(Graph);
opaque!(GraphExec);
opaque!(Host<'_>);
opaque!(Output<'_>);
opaque!(Outputs<'_>);
opaque!(Pipeline<'_>);
opaque!([S] StreamState<S>);
opaque!([T, const WRITE: bool] View<'_, T, WRITE>);

#[cfg(feature = "nccl")]
mod collectives {
    use super::fmt;
    use crate::{Communicator, Group};

    opaque!(Communicator);
    opaque!(Group);
}

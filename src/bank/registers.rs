//! The scalars that each model keeps beside its weights.

use crate::kernel::{LANES, Lanes};

macro_rules! registers {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Stored as [`Lanes`]; held as a kernel's numbers or vectors while rows are visited.
        /// The names of the fields are part of the model file.
        #[derive(Clone, Copy, Default)]
        #[repr(align(64))]
        pub struct Registers<T = Lanes> {
            $($(#[$doc])* pub $name: T,)*
        }

        impl<T> Registers<T> {
            #[inline(always)]
            pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Registers<U> {
                Registers { $($name: convert(&self.$name),)* }
            }

            #[inline(always)]
            pub fn write<U>(&self, target: &mut Registers<U>, write: impl Fn(&T, &mut U)) {
                $(write(&self.$name, &mut target.$name);)*
            }

            pub fn iter(&self) -> impl Iterator<Item = (&'static str, &T)> {
                [$((stringify!($name), &self.$name),)*].into_iter()
            }

            pub fn iter_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut T)> {
                [$((stringify!($name), &mut self.$name),)*].into_iter()
            }
        }
    };
}

registers! {
    /// 1 while the model trains, and 0 once it has stopped or where the lane is empty.
    live,
    /// A factor on the step size.
    rate,
    /// A factor on the stored weights.
    scale,
    intercept,
    /// What the rule remembers for the intercept, as its planes do for the weights.
    intercept_memory,
    /// The strength of the penalty, summed over the steps.
    penalty_sum,
    /// The total weight of the steps in the average, and two sums weighted in the same way.
    averaged,
    scale_sum,
    intercept_sum,
    /// Sums over the rows since they were last judged. The curvature is `bend / bend_basis`.
    loss,
    bend,
    bend_basis,
    churn,
}

/// What decides when each model stops.
#[derive(Clone, Copy)]
pub struct Standing {
    /// The lowest objective so far, and the number of epochs since it fell by `tol`.
    pub best: Lanes,
    pub strikes: Lanes,
    /// The intercept when the model's drift was last measured.
    pub checkpoint: Lanes,
}

impl Default for Standing {
    fn default() -> Self {
        Self { best: [f64::MAX; LANES], strikes: [0.0; LANES], checkpoint: [0.0; LANES] }
    }
}

//! Named numbers that can be saved, restored and sent: a type lists its fields once, with [`state!`].

use std::ops::{Deref, DerefMut};

use super::{Buffer, Grid, Lanes, Real};
use crate::error::Result;

/// Sees a field's name, its layout if it has values for each column, and the values.
pub type Reader<'a> = &'a mut dyn FnMut(&'static str, Option<Grid>, &[f64]);
pub type Writer<'a> = &'a mut dyn FnMut(&'static str, Option<Grid>, &mut [f64]);

/// Numbers in named fields. `name` is that of the field which holds `self`.
pub trait State {
    fn read(&self, name: &'static str, visit: Reader);
    fn write(&mut self, name: &'static str, visit: Writer);

    fn count(&self) -> usize {
        let mut count = 0;
        self.read("", &mut |_, _, values| count += values.len());
        count
    }

    /// All its numbers, one field after another.
    fn flatten(&self) -> Vec<f64> {
        let mut numbers = Vec::new();
        self.read("", &mut |_, _, values| numbers.extend_from_slice(values));
        numbers
    }

    /// Adds the flattened numbers of another of its kind.
    fn add_flat(&mut self, mut numbers: &[f64]) {
        self.write("", &mut |_, _, values| {
            let own = numbers.split_off(..values.len()).unwrap_or_default();
            values.iter_mut().zip(own).for_each(|(value, number)| *value += number);
        });
    }
}

/// Implements [`State`] from a list of fields. Their names are part of the model file.
macro_rules! state {
    ($kind:ty $(where $parameter:ident: $bound:path)? { $($field:ident),* $(,)? }) => {
        impl$(<$parameter: $bound>)? $crate::kernel::State for $kind {
            fn read(&self, _: &'static str, _visit: $crate::kernel::Reader) {
                $($crate::kernel::State::read(&self.$field, stringify!($field), _visit);)*
            }

            fn write(&mut self, _: &'static str, _visit: $crate::kernel::Writer) {
                $($crate::kernel::State::write(&mut self.$field, stringify!($field), _visit);)*
            }
        }
    };
}
pub(crate) use state;

/// A number for each weight of a panel, or for each column. One that a solver has no use for stays empty.
pub struct Plane {
    pub grid: Grid,
    values: Buffer,
}

impl Plane {
    pub fn zeros(grid: Grid) -> Result<Self> {
        Self::zeros_if(true, grid)
    }

    pub fn zeros_if(needed: bool, grid: Grid) -> Result<Self> {
        Ok(Self { grid, values: Buffer::zeros(if needed { grid.cells() } else { 0 })? })
    }

    pub fn by_column(width: usize) -> Result<Self> {
        Self::zeros(Grid::single(width))
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { grid: self.grid, values: self.values.try_clone()? })
    }
}

impl Deref for Plane {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.values
    }
}

impl DerefMut for Plane {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }
}

/// Implements [`State`] for a type that is one field.
macro_rules! leaves {
    ($($kind:ty: |$this:ident| $grid:expr, $read:expr, $write:expr;)*) => {$(
        impl State for $kind {
            fn read(&self, name: &'static str, visit: Reader) {
                let $this = self;
                if !<[f64]>::is_empty($read) {
                    visit(name, $grid, $read);
                }
            }

            fn write(&mut self, name: &'static str, visit: Writer) {
                let $this = self;
                if !<[f64]>::is_empty($read) {
                    visit(name, $grid, $write);
                }
            }
        }
    )*};
}

leaves! {
    Plane: |plane| Some(plane.grid), plane, plane;
    Buffer: |buffer| None, buffer, buffer;
    Lanes: |lanes| None, lanes, lanes;
    f64: |number| None, std::slice::from_ref(number), std::slice::from_mut(number);
}

/// Implements [`State`] for collections of it.
macro_rules! collections {
    ($($kind:ident),*) => {$(
        impl<T: State> State for $kind<T> {
            fn read(&self, name: &'static str, visit: Reader) {
                self.iter().for_each(|item| item.read(name, visit));
            }

            fn write(&mut self, name: &'static str, visit: Writer) {
                self.iter_mut().for_each(|item| item.write(name, visit));
            }
        }
    )*};
}

collections!(Vec, Option);

/// A few numbers for each model of a panel, which stay in registers while rows are visited.
pub trait Scalars: State + Send + Sync {
    type Held<R: Real>: Copy;

    fn hold<R: Real>(&self, like: R) -> Self::Held<R>;
    fn put_back<R: Real>(&mut self, held: Self::Held<R>);
    /// Those of one model.
    fn lane(&self, lane: usize) -> Self::Held<f64>;
}

impl Scalars for Lanes {
    type Held<R: Real> = R;

    #[inline(always)]
    fn hold<R: Real>(&self, like: R) -> R {
        like.load(self)
    }

    #[inline(always)]
    fn put_back<R: Real>(&mut self, held: R) {
        held.store(self);
    }

    fn lane(&self, lane: usize) -> f64 {
        self[lane]
    }
}

/// Declares a struct of [`Scalars`]: stored with `T` as [`Lanes`], and held with `T` as a kernel's numbers.
macro_rules! scalars {
    ($(#[$doc:meta])* pub struct $name:ident<T> { $($(#[$about:meta])* $visibility:vis $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub struct $name<T = $crate::kernel::Lanes> {
            $($(#[$about])* $visibility $field: $kind,)*
        }

        $crate::kernel::state!($name { $($field),* });

        impl $crate::kernel::Scalars for $name {
            type Held<R: $crate::kernel::Real> = $name<R>;

            #[inline(always)]
            fn hold<R: $crate::kernel::Real>(&self, like: R) -> $name<R> {
                $name { $($field: $crate::kernel::Scalars::hold(&self.$field, like),)* }
            }

            #[inline(always)]
            fn put_back<R: $crate::kernel::Real>(&mut self, held: $name<R>) {
                $($crate::kernel::Scalars::put_back::<R>(&mut self.$field, held.$field);)*
            }

            fn lane(&self, lane: usize) -> $name<f64> {
                $name { $($field: $crate::kernel::Scalars::lane(&self.$field, lane),)* }
            }
        }
    };
}
pub(crate) use scalars;

//! Rows from files, rows kept on disk, and the model file.

mod archive;
pub(crate) mod model_file;
mod store;
mod stored;
mod svmlight;
mod table;
mod version_1;

use std::sync::mpsc::sync_channel;

pub use archive::Notes;
pub(crate) use store::{Schema, Store};
pub(crate) use stored::Stored;
pub use svmlight::{SvmlightOptions, SvmlightReader};
pub use table::{Lists, Table};

use crate::error::Result;

/// Makes the items on a second thread, one ahead of `consume`.
pub(crate) fn read_ahead<T: Send>(
    items: impl Iterator<Item = Result<T>> + Send,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let (sender, receiver) = sync_channel(0);
        // An error drops the receiver, which ends the reader at its next item.
        scope.spawn(move || items.map(|item| sender.send(item)).take_while(Result::is_ok).for_each(drop));
        receiver.into_iter().try_for_each(|item| consume(item?))
    })
}

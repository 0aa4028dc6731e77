//! The svmlight, or LIBSVM, text format: `label[,label…] [qid:n] index:value … [# comment]` on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Table;
use crate::data::LARGEST;
use crate::error::{Error, Result};

/// The largest column, so that the width still fits SciPy's 32-bit indices.
const LARGEST_COLUMN: u64 = i32::MAX as u64 - 1;
/// The text read at a time, and the most that one line may take.
const CHUNK: usize = 1 << 18;
const LONGEST_LINE: usize = 1 << 28;

/// How to number the columns of a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct SvmlightOptions {
    /// Subtract one from each index. By default a column's number is its index as written.
    pub one_based: bool,
    /// The width. A larger index is then an error.
    pub n_features: Option<usize>,
}

/// Reads an svmlight file, plain or compressed with gzip or bzip2, as a sequence of tables.
///
/// ```
/// use schuss::{SvmlightOptions, SvmlightReader};
///
/// let text = "+1 1:0.5 3:2e1 # a comment\n-1 qid:7 2:1\n";
/// let table = SvmlightReader::new(text.as_bytes(), "example", SvmlightOptions::default())?.read_all()?;
/// assert_eq!((table.labels.items, table.columns, table.width), (vec![1.0, -1.0], vec![1, 3, 2], 4));
/// # Ok::<(), schuss::Error>(())
/// ```
pub struct SvmlightReader<'a> {
    input: Box<dyn Read + Send + 'a>,
    path: PathBuf,
    options: SvmlightOptions,
    text: Vec<u8>,
    /// `text[parsed..complete]` is whole lines that are still to be parsed.
    parsed: usize,
    complete: usize,
    lines: usize,
}

/// What is wrong with the token that starts at a position.
type Flaw = (usize, String);

impl<'a> SvmlightReader<'a> {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>, options: SvmlightOptions) -> Result<Self> {
        Self::new(File::open(&path).map_err(Error::io(path.as_ref()))?, path, options)
    }

    /// Reads from anything. `path` names it in errors.
    pub fn new(
        input: impl Read + Send + 'a,
        path: impl AsRef<Path>,
        options: SvmlightOptions,
    ) -> Result<Self> {
        let (path, mut input) = (path.as_ref(), BufReader::new(input));
        let plain: Box<dyn Read + Send> = match input.fill_buf().map_err(Error::io(path))? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            _ => Box::new(input),
        };
        let input =
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain));
        Ok(Self { input, path: path.to_owned(), options, text: Vec::new(), parsed: 0, complete: 0, lines: 0 })
    }

    /// Reads to the end.
    pub fn read_all(mut self) -> Result<Table> {
        let mut table = Table::default();
        while self.read_into(&mut table, usize::MAX)? {}
        Ok(table)
    }

    /// Adds a few thousand lines at most to `table`, and no more than bring it to `rows`. False at the end.
    pub fn read_into(&mut self, table: &mut Table, rows: usize) -> Result<bool> {
        if self.parsed == self.complete && !self.refill()? {
            return Ok(false);
        }
        table.width = table.width.max(self.options.n_features.unwrap_or(0));
        while self.parsed < self.complete && table.rows() < rows {
            self.lines += 1;
            let text = &self.text[..self.complete];
            let content_end =
                parse_line(text, self.parsed, self.options, table).map_err(|flaw| self.complaint(flaw))?;
            let end = content_end + memchr::memchr2(b'\n', b'\r', &text[content_end..]).unwrap_or(0);
            self.parsed = end + 1 + usize::from(text[end..].starts_with(b"\r\n"));
        }
        Ok(true)
    }

    /// Reads until there is a whole line. False at the end.
    fn refill(&mut self) -> Result<bool> {
        self.text.drain(..self.parsed);
        (self.parsed, self.complete) = (0, 0);
        while self.text.len() <= LONGEST_LINE {
            let searched = self.text.len().saturating_sub(1);
            let read = self.input.by_ref().take(CHUNK as u64).read_to_end(&mut self.text);
            if read.map_err(|error| self.unreadable(error))? == 0 {
                if !self.text.is_empty() {
                    self.text.push(b'\n');
                }
                self.complete = self.text.len();
                return Ok(self.complete > 0);
            }
            // A carriage return at the very end may be half of a line break.
            let text = self.text.strip_suffix(b"\r").unwrap_or(&self.text);
            if let Some(last) = memchr::memrchr2(b'\n', b'\r', &text[searched.min(text.len())..]) {
                self.complete = searched + last + 1;
                return Ok(true);
            }
        }
        self.lines += 1;
        Err(self.complaint((0, "the line is longer than 256 MiB".to_owned())))
    }

    fn unreadable(&self, error: io::Error) -> Error {
        match error.raw_os_error() {
            Some(_) => Error::io(&self.path)(error),
            None => Error::Data(format!(
                "{} is truncated or damaged after line {}: {error}",
                self.path.display(),
                self.lines
            )),
        }
    }

    #[cold]
    fn complaint(&self, (start, problem): Flaw) -> Error {
        let token: Vec<u8> =
            self.text[start..].iter().copied().take_while(|&byte| !ends_token(byte)).take(40).collect();
        Error::Syntax {
            path: self.path.clone(),
            line: self.lines,
            token: String::from_utf8_lossy(&token).into_owned(),
            problem,
        }
    }
}

/// Tables of a few thousand rows.
impl Iterator for SvmlightReader<'_> {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        let mut table = Table::default();
        let more = self.read_into(&mut table, usize::MAX);
        if more.is_err() {
            (self.input, self.text, self.parsed, self.complete) = (Box::new(io::empty()), Vec::new(), 0, 0);
        }
        more.map(|more| more.then_some(table)).transpose()
    }
}

#[inline(always)]
fn ends_token(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b'#')
}

/// The start of the next token, and whether there is one on this line.
#[inline(always)]
fn next_token(text: &[u8], mut at: usize) -> (usize, bool) {
    while matches!(text[at], b' ' | b'\t') {
        at += 1;
    }
    (at, !ends_token(text[at]))
}

/// The value of up to 18 digits, and where they end.
#[inline(always)]
fn digits(text: &[u8], start: usize) -> (u64, usize) {
    let (mut value, mut at) = (0, start);
    while text[at].is_ascii_digit() && at < start + 18 {
        (value, at) = (value * 10 + u64::from(text[at] - b'0'), at + 1);
    }
    (value, at)
}

/// A number within the limits, and where it ends.
#[inline(always)]
fn number(text: &[u8], start: usize) -> Option<(f64, usize)> {
    if text[start].is_ascii_digit() && text[start + 1] == b' ' {
        return Some((f64::from(text[start] - b'0'), start + 1));
    }
    let (value, length) = fast_float2::parse_partial::<f64, _>(&text[start..]).ok()?;
    (value.abs() <= LARGEST).then_some((value, start + length))
}

/// Adds the line at `start` to `table`, unless it is blank, and returns where its content ends.
/// `text` ends with a line break, which stops every scan.
fn parse_line(text: &[u8], start: usize, options: SvmlightOptions, table: &mut Table) -> Result<usize, Flaw> {
    let (mut at, mut more) = next_token(text, start);
    if !more {
        return Ok(at);
    }
    // A row of a multilabel file may have no label, and start with its first entry.
    if text[digits(text, at).1] != b':' && !text[at..].starts_with(b"qid:") {
        (at, more) = next_token(text, parse_labels(text, at, &mut table.labels.items)?);
    }
    if more && text[at..].starts_with(b"qid:") {
        let end = number(text, at + 4).map(|(_, end)| end).filter(|&end| ends_token(text[end]));
        (at, more) = next_token(text, end.ok_or((at, "qid must be a number".to_owned()))?);
    }

    let (first, first_token, mut lowest_next, mut sorted) = (table.columns.len(), at, 0, true);
    let base = u64::from(options.one_based);
    let width = options.n_features.map_or(u64::MAX, |width| width as u64).min(LARGEST_COLUMN + 1);
    while more {
        let (index, colon) = digits(text, at);
        let column = index.wrapping_sub(base);
        let value =
            (colon > at && text[colon] == b':' && column < width).then(|| number(text, colon + 1)).flatten();
        let Some((value, end)) = value.filter(|&(_, end)| ends_token(text[end])) else {
            return Err((at, diagnose_entry(text, at, options)));
        };
        (sorted, lowest_next) = (sorted & (column >= lowest_next), lowest_next.max(column + 1));
        table.columns.push(column as u32);
        table.values.items.push(value);
        (at, more) = next_token(text, end);
    }
    if !sorted && let Some(column) = sort_row(&mut table.columns[first..], &mut table.values.items[first..]) {
        let is_repeat = |&at: &usize| {
            (at == first_token || ends_token(text[at - 1])) && digits(text, at).0 == column + base
        };
        let repeat = (first_token..at).rfind(|at| text[*at].is_ascii_digit() && is_repeat(at));
        return Err((repeat.unwrap_or(first_token), "the line has this index twice".to_owned()));
    }
    table.width = table.width.max(lowest_next as usize);
    table.values.close();
    table.labels.close();
    Ok(at)
}

fn parse_labels(text: &[u8], start: usize, labels: &mut Vec<f64>) -> Result<usize, Flaw> {
    let mut at = start;
    loop {
        let parsed = number(text, at).filter(|&(_, end)| text[end] == b',' || ends_token(text[end]));
        let (label, end) = parsed.ok_or_else(|| {
            (start, "a label must be a finite number, or several joined by commas".to_owned())
        })?;
        labels.push(label);
        if text[end] != b',' {
            return Ok(end);
        }
        at = end + 1;
    }
}

/// Sorts a row by column, and returns a column that it has twice.
fn sort_row(columns: &mut [u32], values: &mut [f64]) -> Option<u64> {
    let mut entries: Vec<(u32, f64)> = columns.iter().copied().zip(values.iter().copied()).collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    for ((column, value), entry) in columns.iter_mut().zip(values).zip(entries) {
        (*column, *value) = entry;
    }
    columns.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0].into())
}

#[cold]
fn diagnose_entry(text: &[u8], start: usize, options: SvmlightOptions) -> String {
    let (index, end) = digits(text, start);
    let column = index.checked_sub(options.one_based.into());
    match (column, options.n_features) {
        _ if end == start || !(text[end] == b':' || text[end].is_ascii_digit()) => {
            "expected index:value".to_owned()
        }
        (None, _) => "the index is 0, but one_based is set".to_owned(),
        (Some(column), _) if column > LARGEST_COLUMN || text[end] != b':' => {
            format!("the largest index allowed is {LARGEST_COLUMN}")
        }
        (Some(column), Some(width)) if column >= width as u64 => {
            format!("it is column {column}, but n_features is {width}")
        }
        _ => "a value must be a finite number within ±1e100, with a point for decimals".to_owned(),
    }
}

//! A dry run of Lua's pattern matching, which can be interrupted.
//!
//! The real matcher is C code that no hook reaches, can take exponential time, and recurses without a limit. So each
//! call is first walked through here, step for step, and reaches the real one only if it ended in time.

/// Which of the string library's functions is about to run.
#[derive(Clone, Copy, Debug)]
pub(super) enum Search {
    /// `find` without a pattern.
    Plain,
    /// `find` or `match`.
    First,
    /// `gsub`, with its limit on replacements.
    Replace(usize),
    /// `gmatch`, for which `^` is an ordinary character.
    Iterate,
}

/// Why a dry run did not come to its end.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Stop {
    OutOfTime,
    TooDeep,
    /// The real matcher stops at the same place, with its own message.
    Malformed,
}

/// Walks through a search, asking `in_time` now and then. It says whether the search ends, and not what it finds.
pub(super) fn rehearse(subject: &[u8], pattern: &[u8], search: Search, in_time: &dyn Fn() -> bool) -> Result<(), Stop> {
    let mut run = Run { subject, pattern, captures: Vec::new(), steps: 0, in_time };
    let is_special = |byte: &u8| b"^$*+?.([%-".contains(byte);
    if matches!(search, Search::Plain) || (matches!(search, Search::First) && !pattern.iter().any(is_special)) {
        for window in subject.windows(pattern.len().max(1)) {
            let same = window.iter().zip(pattern).take_while(|(a, b)| a == b).count();
            run.spend(1 + same / 16)?;
            if same == pattern.len() {
                break;
            }
        }
        // `match` has no shortcut for plain text.
        if matches!(search, Search::Plain) {
            return Ok(());
        }
    }
    // In Lua 5.1 a pattern ends at its first zero byte.
    run.pattern = pattern.split(|&byte| byte == 0).next().unwrap_or_default();
    let anchored = !matches!(search, Search::Iterate) && run.pattern.first() == Some(&b'^');
    let mut wanted = match search {
        Search::Plain | Search::First => 1,
        Search::Replace(limit) => limit,
        Search::Iterate => usize::MAX,
    };
    let mut at = 0;
    while at <= subject.len() && wanted > 0 {
        run.captures.clear();
        let end = run.matches(at, usize::from(anchored), 0)?;
        wanted -= usize::from(end.is_some());
        at = end.filter(|&end| end > at).unwrap_or(at + 1);
        if anchored {
            break;
        }
    }
    Ok(())
}

/// One dry run. In its methods `s` is an index into the subject and `p` one into the pattern, and an item of the
/// pattern, which is a character, a class or a set, lies from `p` to `end`.
struct Run<'a> {
    subject: &'a [u8],
    pattern: &'a [u8],
    /// Where each starts, and its length once it is closed.
    captures: Vec<(usize, Option<usize>)>,
    steps: usize,
    in_time: &'a dyn Fn() -> bool,
}

impl Run<'_> {
    /// Counts work, and looks at the clock once enough has gathered to be worth a reading.
    fn spend(&mut self, steps: usize) -> Result<(), Stop> {
        self.steps += steps;
        if self.steps >= 10_000 {
            self.steps = 0;
            if !(self.in_time)() {
                return Err(Stop::OutOfTime);
            }
        }
        Ok(())
    }

    /// Where a match of the pattern from `p` on ends, if one starts at `s`.
    fn matches(&mut self, mut s: usize, mut p: usize, depth: u32) -> Result<Option<usize>, Stop> {
        if depth > MAX_DEPTH {
            return Err(Stop::TooDeep);
        }
        loop {
            self.spend(1)?;
            let next = match self.pattern[p..] {
                [] => return Ok(Some(s)),
                [b'$'] => return Ok((s == self.subject.len()).then_some(s)),
                [b'(', b')', ..] => return self.open_capture((s, Some(usize::MAX)), p + 2, depth),
                [b'(', ..] => return self.open_capture((s, None), p + 1, depth),
                [b')', ..] => return self.close_capture(s, p + 1, depth),
                [b'%', b'b', open, close, ..] => self.balanced(s, open, close)?.map(|end| (end, p + 4)),
                [b'%', b'b', ..] => return Err(Stop::Malformed),
                [b'%', b'f', ..] => {
                    if self.pattern.get(p + 2) != Some(&b'[') {
                        return Err(Stop::Malformed);
                    }
                    let end = self.item_end(p + 2)?;
                    let is_in = |at: usize| self.accepts(p + 2, end, self.subject.get(at).copied().unwrap_or(0));
                    (!is_in(s.wrapping_sub(1)) && is_in(s)).then_some((s, end))
                }
                [b'%', digit @ b'0'..=b'9', ..] => {
                    let capture = self.captures.get(usize::from(digit.wrapping_sub(b'1')));
                    let Some(&(start, Some(length))) = capture else { return Err(Stop::Malformed) };
                    let text = self.subject[start..].get(..length);
                    self.spend(text.map_or(0, |text| text.len() / 16))?;
                    text.filter(|text| self.subject[s..].starts_with(text)).map(|text| (s + text.len(), p + 2))
                }
                _ => {
                    let end = self.item_end(p)?;
                    let here = self.takes(s, p, end)?;
                    match self.pattern.get(end) {
                        Some(b'*') => return self.longest(s, p, end, depth),
                        Some(b'+') => return if here { self.longest(s + 1, p, end, depth) } else { Ok(None) },
                        Some(b'-') => return self.shortest(s, p, end, depth),
                        Some(b'?') if here => match self.matches(s + 1, end + 1, depth + 1)? {
                            None => Some((s, end + 1)),
                            found => return Ok(found),
                        },
                        Some(b'?') => Some((s, end + 1)),
                        _ => here.then_some((s + 1, end)),
                    }
                }
            };
            let Some((next_s, next_p)) = next else { return Ok(None) };
            s = next_s;
            p = next_p;
        }
    }

    /// `*` and `+`: the item as often as it goes, and then less often until the rest matches.
    fn longest(&mut self, s: usize, p: usize, end: usize, depth: u32) -> Result<Option<usize>, Stop> {
        let mut last = s;
        while self.takes(last, p, end)? {
            last += 1;
        }
        (s..=last).rev().find_map(|at| self.matches(at, end + 1, depth + 1).transpose()).transpose()
    }

    /// `-`: the item as seldom as lets the rest match.
    fn shortest(&mut self, mut s: usize, p: usize, end: usize, depth: u32) -> Result<Option<usize>, Stop> {
        loop {
            let found = self.matches(s, end + 1, depth + 1)?;
            if found.is_some() || !self.takes(s, p, end)? {
                return Ok(found);
            }
            s += 1;
        }
    }

    fn open_capture(&mut self, capture: (usize, Option<usize>), p: usize, depth: u32) -> Result<Option<usize>, Stop> {
        self.captures.push(capture);
        let found = self.matches(capture.0, p, depth + 1)?;
        if found.is_none() {
            self.captures.pop();
        }
        Ok(found)
    }

    fn close_capture(&mut self, s: usize, p: usize, depth: u32) -> Result<Option<usize>, Stop> {
        let index = self.captures.iter().rposition(|(_, length)| length.is_none()).ok_or(Stop::Malformed)?;
        self.captures[index].1 = Some(s - self.captures[index].0);
        let found = self.matches(s, p, depth + 1)?;
        if found.is_none() {
            self.captures[index].1 = None;
        }
        Ok(found)
    }

    /// `%b`: from `open` to the `close` that balances it.
    fn balanced(&mut self, s: usize, open: u8, close: u8) -> Result<Option<usize>, Stop> {
        if self.subject.get(s) != Some(&open) {
            return Ok(None);
        }
        let mut level = 1;
        for at in s + 1..self.subject.len() {
            self.spend(1)?;
            level += if self.subject[at] == close { -1 } else { i64::from(self.subject[at] == open) };
            if level == 0 {
                return Ok(Some(at + 1));
            }
        }
        Ok(None)
    }

    /// Where the character, class or set at `p` ends.
    fn item_end(&self, p: usize) -> Result<usize, Stop> {
        match self.pattern[p..] {
            [] | [b'%'] => Err(Stop::Malformed),
            [b'%', ..] => Ok(p + 2),
            [b'[', ..] => {
                let mut at = p + 1 + usize::from(self.pattern.get(p + 1) == Some(&b'^'));
                loop {
                    at += 1 + usize::from(*self.pattern.get(at).ok_or(Stop::Malformed)? == b'%');
                    if self.pattern.get(at) == Some(&b']') {
                        return Ok(at + 1);
                    }
                }
            }
            _ => Ok(p + 1),
        }
    }

    /// Whether the item matches the subject's byte at `s`.
    fn takes(&mut self, s: usize, p: usize, end: usize) -> Result<bool, Stop> {
        self.spend(end - p)?;
        Ok(self.subject.get(s).is_some_and(|&byte| self.accepts(p, end, byte)))
    }

    fn accepts(&self, p: usize, end: usize, byte: u8) -> bool {
        match self.pattern[p..end] {
            [b'.'] => true,
            [b'%', class] => in_class(byte, class),
            [b'[', b'^', ref set @ .., _] => !in_set(byte, set),
            [b'[', ref set @ .., _] => in_set(byte, set),
            ref literal => literal == [byte],
        }
    }
}

fn in_set(byte: u8, mut set: &[u8]) -> bool {
    loop {
        let (found, rest) = match set {
            [] => return false,
            [b'%', class, rest @ ..] => (in_class(byte, *class), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [one, rest @ ..] => (*one == byte, rest),
        };
        if found {
            return true;
        }
        set = rest;
    }
}

fn in_class(byte: u8, class: u8) -> bool {
    let found = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    found == class.is_ascii_lowercase()
}

/// As in Lua 5.2 and later.
const MAX_DEPTH: u32 = 200;

#[cfg(test)]
mod tests {
    use super::*;

    /// A dry run that took another path than the real matcher would prove nothing about its time.
    #[test]
    fn finds_what_lua_finds() {
        let lua = mlua::Lua::new();
        let find: mlua::Function = lua.load("function(s, p) return (select(2, s:find('^' .. p))) end").eval().unwrap();
        let pieces = [
            "a", "b", ".", "%d", "%S", "[a-b]", "[^a]", "[%d]", "[]]", "*", "+", "-", "?", "(", ")", "()", "%1",
            "%bab", "%f[a]", "$", "%", "[",
        ];
        let mut state = 1_u64;
        let mut pick = |count: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % count
        };
        let mut matched = 0;
        for _ in 0..20_000 {
            let pattern: String = (0..=pick(5)).map(|_| pieces[pick(pieces.len())]).collect();
            let subject: String = (0..pick(7)).map(|_| ['a', 'a', 'b', '1', ' ', ']'][pick(6)]).collect();
            let mut run = Run {
                subject: subject.as_bytes(),
                pattern: pattern.as_bytes(),
                captures: Vec::new(),
                steps: 0,
                in_time: &|| true,
            };
            // Lua also fails for a capture left open, after it has matched.
            if let Ok(theirs) = find.call::<Option<usize>>((subject.as_str(), pattern.as_str())) {
                assert_eq!(run.matches(0, 0, 0), Ok(theirs), "{pattern:?} on {subject:?}");
                matched += usize::from(theirs.is_some());
            }
        }
        assert!(matched > 1000);
    }
}

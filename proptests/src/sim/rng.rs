//! The one source of chance in a run.

/// The xoshiro256++ generator. It is written out here so that a seed means the same run in every release.
pub(super) struct Rng([u64; 4]);

impl Rng {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Self([seed, 0x9e37_79b9_7f4a_7c15, !seed, 0xbf58_476d_1ce4_e5b9]);
        for _ in 0..24 {
            rng.next();
        }
        rng
    }

    pub(super) fn next(&mut self) -> u64 {
        let [a, b, c, d] = self.0;
        self.0 = [a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17), (d ^ b).rotate_left(45)];
        a.wrapping_add(d).rotate_left(23).wrapping_add(a)
    }

    /// A number below `bound`, or 0 if there is none.
    pub(super) fn below(&mut self, bound: usize) -> usize {
        (((self.next() >> 32) * bound as u64) >> 32) as usize
    }

    pub(super) fn up_to(&mut self, most: u64) -> u64 {
        self.next() % (most + 1)
    }

    pub(super) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(super) fn any<T: Copy>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let choices: Vec<T> = choices.into_iter().collect();
        (!choices.is_empty()).then(|| self.pick(&choices))
    }

    pub(super) fn weighted<T: Copy>(&mut self, choices: &[(T, usize)]) -> Option<T> {
        let mut left = self.below(choices.iter().map(|choice| choice.1).sum());
        choices.iter().find(|choice| left.checked_sub(choice.1).map(|rest| left = rest).is_none()).map(|it| it.0)
    }
}

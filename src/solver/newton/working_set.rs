//! Under L1 most of many weights are zero. The Hessian is then formed for the others, and for the zeros that are
//! nearest to moving, so that the step is exact however many columns there are.

use super::term::Term;

/// Besides as many zeros as there are weights, this many more are given the chance to move.
const SPARE: usize = 64;

/// The variables to solve for, in rising order, or `None` if the weights leave no room among `most`.
///
/// `terms` are those of one model's columns, and `gradient` is the loss's latest, or empty.
pub fn choose(terms: &[Term], point: &[f64], gradient: &[f64], most: usize) -> Option<Vec<u32>> {
    let urgency = |variable: usize| {
        let (term, push) = (terms[variable], gradient.get(variable).map_or(0.0, |gradient| -gradient));
        match point[variable] {
            _ if term.fixed => f64::MIN,
            0.0 if term.has_kink() => {
                (if term.positive { push } else { push.abs() }) / term.lasso.max(1e-200)
            }
            _ => f64::INFINITY,
        }
    };
    let mut ranked: Vec<(f64, u32)> = (0..terms.len()).map(urgency).zip(0..).collect();
    let in_use = ranked.iter().filter(|pair| pair.0 == f64::INFINITY).count();
    let count = (in_use + SPARE <= most).then_some(most.min(2 * in_use + SPARE))?;
    ranked.select_nth_unstable_by(count, |a, b| b.0.total_cmp(&a.0));
    let mut chosen: Vec<u32> = ranked[..count].iter().map(|pair| pair.1).collect();
    chosen.sort_unstable();
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_weight_and_the_steepest_zeros() {
        let terms = [Term { lasso: 1.0, ..Term::default() }; 200];
        let gradient: Vec<f64> = (0..200).map(|variable| -f64::from(variable)).collect();
        let mut point = [0.0; 200];
        point[3] = 0.5;
        assert_eq!(choose(&terms, &point, &gradient, 100), Some([3].into_iter().chain(135..200).collect()));
        assert_eq!(choose(&terms, &[0.5; 200], &gradient, 100), None);
    }
}

// Package measure holds what the benchmarks record: a [Sample] for each round,
// the [Metric]s that are read from it, their [Spread] over the rounds, and the
// [Ratio] between two contestants.
package measure

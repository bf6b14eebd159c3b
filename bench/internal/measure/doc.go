// Package measure holds what the benchmarks record: a [Sample] for each round,
// the [Metric]s that are read from it, and their [Spread] over the rounds.
package measure

// Package load is the main function of the clients. It runs rounds in which
// several clients repeat an exchange, and reports each round as JSON, in the
// form of the benchmarks' samples. Any failed exchange fails its round.
package load

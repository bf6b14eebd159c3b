// Package report judges a case's samples against its peer and its targets.
// [Judge] makes a [Case], which prints as text and marshals as JSON.
package report

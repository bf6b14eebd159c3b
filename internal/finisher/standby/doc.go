// Package standby is the finisher process of a direct link, and the program's
// handle on it. The process sleeps until the program has ended, finishes its
// streams on its link, and gives both up to a successor if one comes.
//
// A program that imports this package can be that process: started by package
// launch, it enters the finisher while this package is initialised, and
// never reaches main. Any goroutine may use a [Finisher].
package standby

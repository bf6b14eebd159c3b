// Package netconf describes a stack's IP configuration. A [Config] is what a user has
// asked for, and [Parse] reads one from the text of flags or variables. A [Network] is
// the addresses and routes that a stack has at one time.
//
// Each parser is told the name of the flag or variable that its text came from, and
// names it in errors. The package has no state, so any goroutine may call it.
package netconf

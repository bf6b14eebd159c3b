// Package launch starts finisher processes, and is their entry point. It knows
// nothing of their work: a finisher has one [Role], and the package that
// carries a role out calls [Enter] from its init.
//
// A [Child] is a program's view of its finisher, and a [Program] is the
// finisher's view of its program. Any goroutine may use either.
package launch

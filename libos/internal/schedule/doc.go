// Package schedule decides how a loop shares its processor with the program's
// other goroutines. A [Policy] is handed the time and says what to do next. It
// has no goroutine, lock or clock, so tests run it on a virtual one.
//
// A loop works in turns: it receives, lets the program answer, and transmits.
// There are four rules.
//
//  1. While processors are free, a loop takes one batch in a turn, yields after
//     each, and sees to it that Go polls the kernel's sockets.
//  2. A loop that had to wait for a processor then keeps it for as long as it
//     waited, at most for one of Go's time slices. In such a slice each turn takes
//     all that is waiting, and the woken goroutines pass the processor straight
//     from one to the next. A goroutine in a bulk transfer gets a slice in the
//     same way, and takes turns itself where it would have blocked.
//  3. A loop without work polls for as long as more is likely to come, and then
//     gives the processor up.
//  4. When a turn is overdue, any goroutine that holds the loop's lock takes it.
//
// docs/scheduling.md gives the reasons. The loop's lock guards its policy.
package schedule

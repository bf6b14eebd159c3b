package switcher

import (
	"runtime"
	"sync"
)

// spare is the process's, as GOMAXPROCS is.
var spare struct {
	sync.Mutex
	borrowers int
	added     bool
}

// borrowProcessor gives a process that has one P a second, until giveBack.
//
// Opening or closing a link blocks in the kernel or in C. The goroutine keeps
// its P meanwhile, until the runtime's monitor notices, and in a busy process
// that looks only every 10 ms. With one P the stack would stand still as long.
func borrowProcessor() (giveBack func()) {
	spare.Lock()
	defer spare.Unlock()
	spare.borrowers++
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
		spare.added = true
	}
	return func() {
		spare.Lock()
		defer spare.Unlock()
		spare.borrowers--
		if spare.borrowers > 0 || !spare.added {
			return
		}
		spare.added = false
		if runtime.GOMAXPROCS(0) == 2 { // or the program has chosen a number since
			runtime.GOMAXPROCS(1)
		}
	}
}

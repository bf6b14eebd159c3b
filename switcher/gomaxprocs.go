package switcher

import (
	"runtime"
	"sync"
)

// extraProcessor is shared by all switchers, because GOMAXPROCS belongs to the whole process.
var extraProcessor struct {
	sync.Mutex
	users int
	added bool
}

// raiseGOMAXPROCS sets GOMAXPROCS to 2 if it is 1, until restore is called.
//
// Opening or closing a link blocks in the kernel or in C. The goroutine keeps its processor meanwhile, until the
// runtime's monitor notices, which in a busy process can take 10 ms. With only one processor the stack would stand
// still for that long.
func raiseGOMAXPROCS() (restore func()) {
	extraProcessor.Lock()
	defer extraProcessor.Unlock()
	extraProcessor.users++
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
		extraProcessor.added = true
	}
	return func() {
		extraProcessor.Lock()
		defer extraProcessor.Unlock()
		extraProcessor.users--
		if extraProcessor.users > 0 || !extraProcessor.added {
			return
		}
		extraProcessor.added = false
		if runtime.GOMAXPROCS(0) == 2 { // Any other number was set by the program in the meantime.
			runtime.GOMAXPROCS(1)
		}
	}
}

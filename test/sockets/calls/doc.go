// Calls makes socket calls, and prints their results. Its argument names a scenario.
//
// Its sockets of package net are on 198.18.0.2, 198.18.0.3 and 2001:2::2. Their peers, on 198.18.0.1 and 2001:2::1,
// are made by raw calls. So under `duet go` the first are Duet's, and the peers are Linux's, across the link.
package main

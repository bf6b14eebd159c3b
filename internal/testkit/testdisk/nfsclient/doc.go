// Package nfsclient makes single NFSv3 calls for tests. It shares no code with
// the server. One goroutine at a time uses a [Client], and reads each [Reply].
package nfsclient

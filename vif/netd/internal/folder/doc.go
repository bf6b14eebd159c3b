// Package folder looks after netd's runtime folder, which has the keeper's socket, its lock, the
// saved state and the finishers' sockets.
//
// [Open] locks a [Folder] for one keeper. [Socket.Serve] accepts connections, and meanwhile puts back
// whatever is removed from the folder, with the owner and mode that it had.
//
// Any goroutine may call a Folder. A Socket is served by one goroutine.
package folder

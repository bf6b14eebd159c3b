// Package pairing gives the two processes that hold the ends of one kernel TCP connection a piece of memory that no third can see.
// It sends nothing on that connection.
//
// The two meet at an abstract Unix socket that is named after the connection's addresses. Whichever
// comes first listens there. Any process could take that name, so each end must prove itself:
//
//   - A proof is an epoll set that contains the TCP socket. Only a holder of the socket can make or change such
//     a set, and the set gives no access to it. Its /proc entry shows the socket's inode, which the receiver
//     compares with what the kernel reports for the far end of its own connection (sock_diag(7)).
//   - The set's entry also names a mailbox, which is one end of a socket pair whose other end
//     the prover keeps. A process that replays a proof therefore cannot read the answer.
//   - The process at the meeting place must belong to the user who owns the far socket.
//
// The listener sends its proof and mailbox. The other end checks them, and sends its own to that mailbox.
// The listener checks those, and sends the memory to the second mailbox.
//
// An [End] belongs to one goroutine at a time.
package pairing

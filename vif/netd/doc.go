// Package netd is the keeper, which is the main process of the network server. The server shares
// one link and its addresses among programs that each run their own TCP/IP stack. It holds no TCP
// state, so connections survive when any of its processes dies. It needs Linux.
//
// [Run] is the keeper. It admits programs, decides who owns each port, maintains the addresses and
// multicast groups, and holds the rings and the link open. It starts its own program file again for
// the two other kinds of process:
//
//   - Package forwarder moves frames between the link and the rings, while a spare waits to replace it.
//   - Package finisher sends what a dead program had written, and closes its connections.
//
// Package operator is the client for `duet status`, `duet upgrade` and `duet switch`, and package
// placement decides which programs get direct links. A forwarder with several loops raises GOMAXPROCS
// in its own process; the keeper never changes it.
//
// # The keeper's parts
//
// Each part is a type with one job:
//
//   - network has the addresses and routes, which come from an addressStack or a hostShare.
//   - forwarders starts forwarder processes and keeps them up to date.
//   - stateFile saves the leases for the next keeper.
//   - directLinks leases the links of --vf.
//   - tenants has each program's connection memory, and waits for those that must attach again.
//   - finishers starts finishers and gives them their orders.
//   - supervisor replaces a forwarder that has died, and upgrades it.
//   - admission makes a tenant of a program that attaches.
//   - switches orders programs to switch between netd and a direct link.
//   - programs serves the requests of attached programs.
//
// # Goroutines and locks
//
// Each connection and each child process has a goroutine, and so do the supervisor, the heartbeat,
// the address stack and the placement policy. The parts share one lock, common.mu. A user's account.queue
// and a directLink's mu are taken before it, and the folder's lock after it. No socket of a
// program is read or written under it, so no program can make the keeper wait.
//
// Any goroutine may call Run, once for each folder.
//
// This package is part of Duet's implementation. Its API may change in any release.
package netd

// Package forward is netd's data path. It checks frames, and copies them between a link and programs' rings.
//
// [Forwarder.Turn] moves one batch in each direction. inbound.go finds the owner of a frame from the link,
// and outbound.go reads a program's ring, with the rules in check.go. A responder answers for
// the shared addresses themselves, such as to ARP and ping.
//
// A Forwarder keeps nothing that matters between turns. Ring positions are in the rings and ports are
// in the port map, so a new Forwarder carries on where a dead one stopped.
//
// The package trusts no program. It sees a program's memory only as a fetchcache.Memory, and it checks and
// copies a frame within one call of the cache, so the bytes that were checked are the bytes that are sent.
//
// Only one goroutine at a time may call a Forwarder. To use more cores, give each a
// [Forwarder.Sibling], with its own queues of the link and of every program.
package forward

// Package kv tests the kv program from outside: with real clients, against real
// Redis and memcached, and by killing it. It is a module of its own so that the
// clients stay out of users' builds. The tests need Linux's 127.0.0.0/8.
package kv

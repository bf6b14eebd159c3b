// Package config reads and checks nginxlike's configuration, a small TOML file.
//
// [Load] returns a [Config], which has a [VirtualHost] for each [[host]] table. Its
// errors name the line. It opens no file that the configuration names. Any goroutine may call it.
package config

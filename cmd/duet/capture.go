package main

import "github.com/spf13/cobra"

func newCapture(*string) *cobra.Command { return &cobra.Command{Use: "capture NAME", Hidden: true} }

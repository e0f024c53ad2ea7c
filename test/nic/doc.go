// Package nic tests the verbs back end on the software NICs of test/internal/softnic.
package nic

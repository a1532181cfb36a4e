package main

func Example() {
	main()
	// Output:
	// delivered 60 webhooks for 20 payments
	// failed attempts: 4, emails: 19, notes: 19, dead: 1
	// dead: evt_13: its amount is not a number
	// after the fix, retried: 1
	// failed attempts: 0, emails: 20, notes: 20, dead: 0
}

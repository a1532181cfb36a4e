package main

func Example() {
	main()
	// Output:
	// delivered: [{"partition":0,"offset":0,"duplicate":false}]
	// delivered: [{"partition":0,"offset":1,"duplicate":false}]
	// delivered: [{"partition":0,"offset":-1,"duplicate":true}]
	// stored evt_1 for ann: {"id": "evt_1", "data": {"customer": "ann", "cents": 1250}}
	// stored evt_2 for bo: {"id": "evt_2", "data": {"customer": "bo", "cents": 400}}
}

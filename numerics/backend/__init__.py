"""Any torch model, with its data and its loss, as functions that can be differentiated and descended."""

"""The front end for AMD code objects of RDNA 3 and RDNA 4, with waves of 32."""
